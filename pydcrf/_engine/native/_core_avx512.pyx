include "binding.pxi"
include "cells.pxi"
