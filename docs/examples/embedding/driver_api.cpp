// Launches tlc's PTX with nothing of tlc: only the Driver API, a JSON parser and the plan at the PTX's end.
// The tensors are f16 matrices of ones.
//
//   tlc compile gemm -o gemm.ptx && driver_api gemm.ptx
#include <cuda.h>

#include <cstdio>
#include <deque>
#include <fstream>
#include <nlohmann/json.hpp>

namespace {

using Json = nlohmann::json;

// Multiples of 16, as the code assumes unless `tlc compile` was given others.
const std::map<std::string, int64_t> kSizes = {{"M", 208}, {"N", 256}, {"K", 512}};

struct Tensor {
  CUdeviceptr data = 0;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

void cuda(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error("CUDA error " + std::to_string(result));
}

// Formulas of sizes that are positive and small need no care for signs or overflow.
struct Formulas {
  const Json& signature;
  const std::vector<Tensor>& tensors;
  int multiprocessors;

  int64_t operator()(size_t id) const {
    const Json& formula = signature["formulas"][id];
    const std::string op = formula["opcode"];
    const int64_t value = formula["value"];
    if (op == "constant") return value;
    if (op == "size") return kSizes.at(signature["sizes"][value]["name"]);
    if (op == "scalar") return signature["scalars"][value]["fallback"];
    if (op == "stride") return tensors[value].strides[formula["dim"]];
    if (op == "multiprocessors") return multiprocessors;
    const int64_t a = (*this)(formula["operands"][0]);
    if (op == "trunci" || op == "extsi" || op == "extui") return a;
    const int64_t b = (*this)(formula["operands"][1]);
    if (op == "addi") return a + b;
    if (op == "subi") return a - b;
    if (op == "muli") return a * b;
    if (op == "shli") return a << b;
    if (op.starts_with("shr")) return a >> b;
    if (op.starts_with("div") || op.starts_with("floordiv")) return a / b;
    if (op.starts_with("ceildiv")) return (a + b - 1) / b;
    if (op.starts_with("rem")) return a % b;
    if (op.starts_with("min")) return std::min(a, b);
    if (op.starts_with("max")) return std::max(a, b);
    throw std::runtime_error("this example does not evaluate " + op);
  }
};

CUdeviceptr allocate(size_t halves, uint16_t value) {
  CUdeviceptr memory = 0;
  cuda(cuMemAlloc(&memory, 2 * halves));
  cuda(cuMemsetD16(memory, value, halves));
  return memory;
}

CUtensorMap tensor_map(const Json& argument, const Tensor& tensor) {
  std::vector<cuuint64_t> extents;
  std::vector<cuuint64_t> strides;
  for (const size_t dim : argument["dims"]) {
    extents.push_back(tensor.shape[dim]);
    strides.push_back(2 * tensor.strides[dim]);
  }
  const std::vector<cuuint32_t> box = argument["box"];
  const std::vector<cuuint32_t> steps(box.size(), 1);
  const std::map<int, CUtensorMapSwizzle> swizzles = {{0, CU_TENSOR_MAP_SWIZZLE_NONE},
                                                      {32, CU_TENSOR_MAP_SWIZZLE_32B},
                                                      {64, CU_TENSOR_MAP_SWIZZLE_64B},
                                                      {128, CU_TENSOR_MAP_SWIZZLE_128B}};
  void* address = reinterpret_cast<void*>(tensor.data);  // NOLINT(performance-no-int-to-ptr)
  CUtensorMap map;
  cuda(cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, box.size(), address, extents.data(),
                              strides.data() + 1, box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                              swizzles.at(argument["swizzle"]), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                              CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

void launch(CUmodule module, const Json& kernel, const Formulas& evaluate) {
  CUfunction function = nullptr;
  cuda(cuModuleGetFunction(&function, module, kernel["name"].get<std::string>().c_str()));
  cuda(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel["shared_bytes"]));
  int registers = 0;
  cuda(cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function));
  if (!kernel["entry_registers"].is_null() && kernel["entry_registers"] != registers)
    throw std::runtime_error("the driver gave the kernel a register count with which it would hang");

  std::deque<uint64_t> words;
  std::deque<CUtensorMap> maps;
  std::vector<void*> parameters;
  for (const Json& argument : kernel["arguments"]) {
    const size_t index = argument["index"];
    if (argument["kind"] == "tensor_map") {
      parameters.push_back(&maps.emplace_back(tensor_map(argument, evaluate.tensors[index])));
    } else if (argument["kind"] == "address") {
      parameters.push_back(&words.emplace_back(evaluate.tensors[index].data));
    } else if (argument["kind"] == "value") {
      parameters.push_back(&words.emplace_back(evaluate(index)));
    } else {  // a counter or the status: a zeroed 32-bit word
      parameters.push_back(&words.emplace_back(allocate(2, 0)));
    }
  }

  CUlaunchAttribute cluster{.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  cluster.value.clusterDim = {.x = kernel["cluster"], .y = 1, .z = 1};
  const CUlaunchConfig config{.gridDimX = static_cast<unsigned>(evaluate(kernel["blocks"])),
                              .gridDimY = 1,
                              .gridDimZ = 1,
                              .blockDimX = kernel["threads"],
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = kernel["shared_bytes"],
                              .attrs = &cluster,
                              .numAttrs = kernel["cluster"] > 1 ? 1U : 0U};
  cuda(cuLaunchKernelEx(&config, function, parameters.data(), nullptr));
}

void run(const char* path) {
  constexpr std::string_view kMark = "\n// tlc plan: ";
  std::ifstream file(path);
  const std::string ptx(std::istreambuf_iterator<char>(file), {});
  const size_t mark = ptx.rfind(kMark);
  if (mark == std::string::npos) throw std::runtime_error(path + std::string(" is not PTX from tlc compile"));
  const Json plan = Json::parse(ptx.substr(mark + kMark.size()));

  CUdevice device = 0;
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  cuda(cuInit(0));
  cuda(cuDeviceGet(&device, 0));
  cuda(cuDevicePrimaryCtxRetain(&context, device));
  cuda(cuCtxSetCurrent(context));
  cuda(cuModuleLoadData(&module, ptx.c_str()));

  std::vector<Tensor> tensors;
  Formulas evaluate{.signature = plan["signature"], .tensors = tensors};
  cuda(cuDeviceGetAttribute(&evaluate.multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
  for (const Json& declared : plan["signature"]["tensors"]) {
    if (declared["type"] != "f16" || declared["extents"].size() != 2)
      throw std::runtime_error("this example has only f16 matrices");
    const int64_t rows = evaluate(declared["extents"][0]);
    const int64_t columns = evaluate(declared["extents"][1]);
    tensors.push_back({allocate(rows * columns, 0x3c00), {rows, columns}, {columns, 1}});
  }
  for (const Json& kernel : plan["kernels"]) launch(module, kernel, evaluate);

  const Tensor& c = tensors.back();
  uint16_t last = 0;
  cuda(cuMemcpyDtoH(&last, c.data + (2 * ((c.shape[0] * c.shape[1]) - 1)), sizeof last));
  std::printf("c ends with 0x%04x\n", last);  // 512 is 0x6000
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run(argc == 2 ? argv[1] : "gemm.ptx");
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
