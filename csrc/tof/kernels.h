#pragma once

#include "tof/confidence.h"
#include "tof/demodulate.h"
#include "tof/unwrap.h"
