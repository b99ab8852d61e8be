#include "store/run.h"

namespace torchpulse {

const Rank& Run::main() const {
  static const Rank empty;
  return ranks.empty() ? empty : ranks.front();
}

}  // namespace torchpulse
