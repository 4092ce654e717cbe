# Plain work on arrays for which NumPy is slow. It uses the helpers of binding.pxi.

from libc.stdint cimport uint32_t, uint64_t


cdef extern from "buffer.hpp" namespace "dcrf" nogil:
    cdef cppclass Buffer[T]:
        Buffer(size_t) except +raise_in_python
        T* data()


cdef class PooledFloats:
    cdef unique_ptr[Buffer[float]] core
    cdef readonly dict __array_interface__

    def __init__(self, tuple shape, size_t size, str typestr):
        self.core.reset(new Buffer[float](size))
        data = <size_t>self.core.get().data(), False
        self.__array_interface__ = {"version": 3, "shape": shape, "typestr": typestr, "data": data}


ctypedef fused Word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef void fetch(const Word* table, size_t size, const uint16_t[::1] keys, Word* out) noexcept nogil:
    for i in range(keys.shape[0]):
        out[i] = table[min(keys[i], size - 1)]


def look_up(const uint8_t[::1] table, size_t width, const uint16_t[::1] keys, uint8_t[::1] out):
    """Entries of `width` bytes. A key past the end gives the last."""
    cdef size_t size = table.shape[0] // width
    require(width in (1, 2, 4, 8) and size > 0 and <size_t>out.shape[0] == width * keys.shape[0])
    with nogil:
        if width == 1:
            fetch(&table[0], size, keys, &out[0])
        elif width == 2:
            fetch(<const uint16_t*>&table[0], size, keys, <uint16_t*>&out[0])
        elif width == 4:
            fetch(<const uint32_t*>&table[0], size, keys, <uint32_t*>&out[0])
        else:
            fetch(<const uint64_t*>&table[0], size, keys, <uint64_t*>&out[0])


def mean_squares(const float[:, :, ::1] lines):
    """Of the steps along the middle axis, and of the differences from each line's mean."""
    cdef Py_ssize_t length = lines.shape[1], i, j, k
    cdef double steps = 0, spread = 0, total, squares, change, offset
    for i in range(lines.shape[0]):
        for k in range(lines.shape[2]):
            total = squares = 0
            for j in range(1, length):
                change = <double>lines[i, j, k] - lines[i, j - 1, k]
                offset = <double>lines[i, j, k] - lines[i, 0, k]
                steps += change * change
                total += offset
                squares += offset * offset
            spread += squares - total * total / length
    cdef double count = lines.shape[0] * (length - 1) * lines.shape[2]
    return steps / count, spread / count
