"""Made-up distributions, for an installer that sees only an index of them, in a folder."""

import zipfile


def distribution(name, version, files=(), requires=()):
    """Its files' contents, by their names, with the metadata."""
    info = f"{name}-{version}.dist-info"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = dict(files) | {
        f"{info}/METADATA": "\n".join([*headers, *(f"Requires-Dist: {x}" for x in requires), ""]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = "".join(f"{path},,{len(text)}\n" for path, text in files.items())
    return files | {f"{info}/RECORD": record}


def triton(version, ptxas=True):
    files = {"triton/__init__.py": f"__version__ = '{version}'\n"}
    files |= {"triton/backends/nvidia/bin/ptxas": "a program"} if ptxas else {}
    return distribution("triton", version, files)


def publish(index, files):
    name = list(files)[-1].removesuffix(".dist-info/RECORD")
    project, file = index / name.partition("-")[0], f"{name}-py3-none-any.whl"
    project.mkdir(exist_ok=True)
    with zipfile.ZipFile(project / file, "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    with (project / "index.html").open("a") as page:
        page.write(f'<!DOCTYPE html><a href="{file}">{file}</a>\n')
