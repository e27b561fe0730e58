// Runs a rig's graph from `ffx export --rig` in ONNX Runtime, with no Python.
//
//   c++ -O2 -std=c++17 run_onnx.cpp -I ORT/include -L ORT/lib -lonnxruntime -o run_onnx
//   run_onnx rig.onnx depth.raw main.raw wide.raw [tof.raw]
//
// Each file holds an array's bare values, as from NumPy's `tofile`: uint8 RGB for an image, and
// float32 metres for depth.
#include <onnxruntime_cxx_api.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <vector>

int main(int argc, char** argv) try {
  if (argc < 5) throw std::invalid_argument("usage: run_onnx GRAPH DEPTH MAIN WIDE [TOF]");
  Ort::Env environment;
  Ort::Session session(environment, argv[1], Ort::SessionOptions{});
  const size_t count = session.GetInputCount();
  if (argc - 3u != count) throw std::invalid_argument("give one file for each input of the graph");

  const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  std::vector<std::vector<char>> files;
  std::vector<Ort::Value> inputs;
  for (size_t i = 0; i < count; ++i) {
    std::ifstream file(argv[3 + i], std::ios::binary);
    auto& bytes =
        files.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
    const auto type = session.GetInputTypeInfo(i);
    const auto tensor = type.GetTensorTypeAndShapeInfo();
    const auto shape = tensor.GetShape();
    // This throws if the file is too short for the shape.
    inputs.push_back(Ort::Value::CreateTensor(memory, bytes.data(), bytes.size(), shape.data(),
                                              shape.size(), tensor.GetElementType()));
  }

  const char *names[] = {"main", "wide", "tof"}, *output = "depth";
  const auto results = session.Run(Ort::RunOptions{}, names, inputs.data(), count, &output, 1);
  const size_t pixels = results[0].GetTensorTypeAndShapeInfo().GetElementCount();
  std::ofstream depth(argv[2], std::ios::binary);
  depth.write(results[0].GetTensorData<char>(), pixels * sizeof(float));
  if (!depth.flush()) throw std::runtime_error("cannot write the depth");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
