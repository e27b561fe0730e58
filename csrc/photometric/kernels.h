#pragma once

#include "photometric/triplet_error.h"
