include "binding.pxi"
include "cells.pxi"
include "clues.pxi"
include "training.pxi"
