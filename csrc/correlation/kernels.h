#pragma once

#include "correlation/blend.h"
#include "correlation/pyramid.h"
#include "correlation/sample.h"
#include "correlation/splat.h"
