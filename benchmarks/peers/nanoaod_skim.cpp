// options/nanoaod_skim.py in compiled RDataFrame: nanoaod_skim OUTPUT INPUT
// It prints the seconds from opening the input to closing the output.
#include <ROOT/RDataFrame.hxx>
#include <chrono>
#include <iostream>

using ROOT::RVec;

template <class T>
ROOT::RDF::RNode keep_hard(ROOT::RDF::RNode node, const std::string& name) {
  return node.Redefine(name, [](const RVec<T>& all, const RVec<int>& hard) { return all[hard]; }, {name, "hard"});
}

int main(int, char** argv) {
  auto start = std::chrono::steady_clock::now();
  ROOT::RDataFrame frame("Events", argv[2]);
  ROOT::RDF::RNode node = frame.Define("hard", [](const RVec<float>& pt) { return pt > 25.f; }, {"Muon_pt"})
                              .Filter([](const RVec<int>& hard) { return Sum(hard) >= 2; }, {"hard"});
  std::vector<std::string> columns{"run", "event", "nJet"};
  for (const auto& name : frame.GetColumnNames()) {
    if (name.starts_with("Muon_"))
      node = frame.GetColumnType(name).find("loat") != std::string::npos ? keep_hard<float>(node, name) : keep_hard<int>(node, name);
    if (name.starts_with("Muon_") || name.starts_with("Jet_")) columns.push_back(name);
  }
  ROOT::RDF::RSnapshotOptions options;
  options.fCompressionAlgorithm = ROOT::RCompressionSetting::EAlgorithm::kZSTD, options.fCompressionLevel = 1;
  node.Snapshot("Events", argv[1], columns, options);
  std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() << std::endl;
}
