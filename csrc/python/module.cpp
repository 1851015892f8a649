// gems._C: what is not an operator. It passes only strings and numbers, so it needs no torch.
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "control/table.h"
#include "gems/enable.h"
#include "gems/precision.h"

namespace py = pybind11;
namespace control = gems::control;
using gems::runtime::CandidateRecord;
using gems::runtime::ChoiceRecord;
using gems::runtime::Facts;
using gems::runtime::Launch;
using gems::runtime::ProfileRecord;
using gems::runtime::StepRecord;

PYBIND11_MODULE(_C, module) {
  const auto address = py::module_::import("gems._loader").attr("control").cast<intptr_t>();
  const auto& table = *reinterpret_cast<const control::Table*>(address);

  py::class_<Launch>(module, "Launch")
      .def_readonly("symbol", &Launch::symbol)
      .def_readonly("grid", &Launch::grid)
      .def_readonly("words", &Launch::words);
  py::class_<StepRecord>(module, "Step")
      .def_readonly("name", &StepRecord::name)
      .def_readonly("work", &StepRecord::work);
  py::class_<CandidateRecord>(module, "Candidate")
      .def_readonly("label", &CandidateRecord::label)
      .def_readonly("steps", &CandidateRecord::steps)
      .def_readonly("microseconds", &CandidateRecord::microseconds)
      .def_readonly("price", &CandidateRecord::price)
      .def_readonly("scratch_bytes", &CandidateRecord::scratch_bytes);
  py::class_<ChoiceRecord>(module, "Choice")
      .def(py::init<>())
      .def_readonly("ours", &ChoiceRecord::ours)
      .def_readonly("atens", &ChoiceRecord::atens);
  py::class_<Facts>(module, "Facts")
      .def(py::init<std::string, int, double, double, double>(), py::arg("name"), py::arg("arch"),
           py::arg("megahertz"), py::arg("gigabytes_per_second"), py::arg("l2_bytes"))
      .def_readonly("name", &Facts::name)
      .def_readonly("arch", &Facts::arch)
      .def_readonly("megahertz", &Facts::megahertz)
      .def_readonly("gigabytes_per_second", &Facts::gigabytes_per_second)
      .def_readonly("l2_bytes", &Facts::l2_bytes);
  py::class_<ProfileRecord>(module, "Profile")
      .def_readonly("gpu", &ProfileRecord::gpu)
      .def_readonly("source", &ProfileRecord::source)
      .def_readonly("measured", &ProfileRecord::measured)
      .def_readonly("rates", &ProfileRecord::rates);
  py::enum_<gems::Fp32Precision>(module, "Fp32Precision")
      .value("exact", gems::Fp32Precision::kExact)
      .value("fast", gems::Fp32Precision::kFast);
  module.attr("TERMS") = gems::runtime::kTerms;
  module.attr("ATEN_LABEL") = gems::runtime::kAtenLabel;
  module.attr("MARGIN") = gems::runtime::kMargin;

  module.def("enable", py::overload_cast<const std::vector<std::string>&>(&gems::enable),
             py::arg("only"));
  module.def("enabled", &gems::enabled);
  module.def("set_fp32_precision", &gems::set_fp32_precision, py::arg("precision"));
  module.def("get_fp32_precision", &gems::get_fp32_precision);
  module.def("switches", table.switches);
  module.def("set_hook", table.set_hook, py::arg("hook"), py::arg("multiprocessors") = 0,
             py::arg("arch") = 0, py::arg("shared_bytes") = 0, py::arg("warps") = 64,
             py::arg("programs") = 32);
  module.def("force", table.force, py::arg("symbol") = "", py::arg("programs_per_sm") = 0);
  module.def("force_candidate", table.force_candidate, py::arg("label") = "");
  module.def("force_profile", table.force_profile, py::arg("text") = "", py::arg("gpu") = Facts{});
  module.def("list_candidates", table.list_candidates, py::arg("call"));
  module.def("profile", table.profile, py::arg("device_index"));
  module.def("arch", table.arch, py::arg("device_index"));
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
