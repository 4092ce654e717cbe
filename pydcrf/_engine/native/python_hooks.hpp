// The two places where the core meets the interpreter: signals and exceptions.
#pragma once

#include <Python.h>

#include <new>

#include "features.hpp"
#include "scores.hpp"

// A handler's exception, such as KeyboardInterrupt, stays set while the core unwinds.
inline bool python_interrupted() {
  const PyGILState_STATE state = PyGILState_Ensure();
  const bool raised = PyErr_CheckSignals() != 0;
  PyGILState_Release(state);
  return raised;
}

inline void raise_in_python() {
  if (PyErr_Occurred()) return;
  try {
    throw;
  } catch (const std::bad_alloc&) {
    PyErr_SetString(PyExc_MemoryError,
                    "the CRF does not fit in memory; use pydcrf.refine_tiled, which works one "
                    "tile at a time");
  } catch (const dcrf::BadScores& error) {
    PyErr_SetString(PyExc_FloatingPointError, error.what());
  } catch (const dcrf::BadFeature& error) {
    PyErr_SetString(PyExc_OverflowError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}
