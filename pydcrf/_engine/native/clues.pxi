# Statistics of a few thousand values (before, along, after), which NumPy takes many calls for.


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
