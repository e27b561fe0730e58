#pragma once

#include "volumes/cost_volume.h"
