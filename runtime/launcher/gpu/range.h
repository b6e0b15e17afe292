// NVTX ranges, which tools such as Nsight Systems and Nsight Compute show and filter by.
#pragma once

#include <nvtx3/nvToolsExt.h>

#include <string>

namespace tlc::gpu {

// A range of this thread in the domain "tlc". With no tool attached, each end of it tests one pointer.
class Range {
 public:
  explicit Range(const std::string& name) {
    const nvtxEventAttributes_t attributes{.version = NVTX_VERSION,
                                           .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                           .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                           .message = {.ascii = name.c_str()}};
    nvtxDomainRangePushEx(domain(), &attributes);
  }
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
  ~Range() { nvtxDomainRangePop(domain()); }

 private:
  static nvtxDomainHandle_t domain() {
    static auto* const kDomain = nvtxDomainCreateA("tlc");
    return kDomain;
  }
};

}  // namespace tlc::gpu
