include "binding.pxi"
include "cells.pxi"
include "training.pxi"
