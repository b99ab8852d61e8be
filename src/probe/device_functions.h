// The functions of torchpulse._probe that the device adapters call. _probe.pyi describes them.
#pragma once

#include "probe/object.h"

namespace torchpulse::probe {

PyMethodDef* device_functions();

}  // namespace torchpulse::probe
