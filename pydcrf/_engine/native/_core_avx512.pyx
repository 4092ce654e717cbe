include "binding.pxi"
include "cells.pxi"
include "arrays.pxi"
include "training.pxi"
