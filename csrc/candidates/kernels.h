#pragma once

#include "candidates/choose.h"
#include "candidates/neighbours.h"
#include "candidates/right_view.h"
