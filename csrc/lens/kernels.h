#pragma once

#include "lens/rectify.h"
#include "lens/unrectify.h"
