include "binding.pxi"
