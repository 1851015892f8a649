// gems._C: what is not an operator. It passes only strings and numbers, so it needs no torch.
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "control/table.h"
#include "gems/enable.h"

namespace py = pybind11;
namespace control = gems::control;
using gems::runtime::Launch;

PYBIND11_MODULE(_C, module) {
  const auto address = py::module_::import("gems._loader").attr("control").cast<intptr_t>();
  const auto& table = *reinterpret_cast<const control::Table*>(address);

  py::class_<Launch>(module, "Launch")
      .def_readonly("symbol", &Launch::symbol)
      .def_readonly("grid", &Launch::grid)
      .def_readonly("words", &Launch::words);
  module.def("enable", py::overload_cast<const std::vector<std::string>&>(&gems::enable),
             py::arg("only"));
  module.def("enabled", &gems::enabled);
  module.def("switches", table.switches);
  module.def("set_hook", table.set_hook, py::arg("hook"), py::arg("multiprocessors") = 0,
             py::arg("arch") = 0, py::arg("shared_bytes") = 0, py::arg("warps") = 64,
             py::arg("programs") = 32);
  module.def("force", table.force, py::arg("symbol") = "", py::arg("programs_per_sm") = 0);
  module.def("rehearse", table.rehearse, py::arg("call"));
  module.def("symbols", table.symbols, py::arg("arch") = 0);
  module.def("archs", table.archs);
  module.def("triton_version", table.triton_version);
  module.def("min_driver", table.min_driver);
  module.def("occupancy", table.occupancy, py::arg("symbol"), py::arg("device_index"));
  module.def("why_unserved", table.why_unserved, py::arg("device_index"));
  module.def("preload", table.preload, py::arg("device_index"),
             py::call_guard<py::gil_scoped_release>());
}
