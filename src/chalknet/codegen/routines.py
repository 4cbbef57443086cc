"""The source of the helper functions that generated code calls, by name."""

ARRAY_ROUTINES = {
    "gather": """def gather(x, index_map, shape, fill=0):
    # Index x's last axes. Out of range gives fill.
    indices = index_map(*np.indices(shape))
    valid = np.ones(shape, bool)
    for i, n in zip(indices, x.shape[-len(indices):]):
        valid &= (i >= 0) & (i < n) & (i % 1 == 0)
    safe = [(i * valid).astype(int) for i in indices]
    return np.where(valid, x[(..., *safe)], fill)""",
    "get_step": """def get_step(x, t):
    if 0 <= t < x.shape[-2]:
        return x[..., t, :]
    return np.zeros_like(x[..., 0, :])""",
    "take_step": """def take_step(x, t, axis):
    if 0 <= t < x.shape[axis]:
        return x.take(t, axis)
    return np.zeros_like(x.take(0, axis))""",
    "lookup_rows": """def lookup_rows(table, ids):
    if ids.min() < 0 or (ids % 1).any():
        raise ValueError("ids must be integers >= 0")
    return table[ids.astype(int)]""",
    "window_max": """@np.errstate(invalid="ignore")
def window_max(windows, axis):
    # Among fractions, max() skips a NaN.
    has_nan = (windows != windows).any(axis)
    return np.where(has_nan, np.nan, windows.max(axis))""",
    "window_argmax": """def window_argmax(windows, axis_count):
    shape = (*windows.shape[:-axis_count], -1)
    return windows.reshape(shape).argmax(axis=-1) + 1""",
    "snap": """def snap(z, point, margin):
    # In floats, 0.1 + 0.2 - 0.3 is not 0. Within the
    # margin of rounding error, z counts as the point.
    return np.where(abs(z - point) < margin, point, z)""",
}

LOOP_ROUTINES = {
    "get_entry": """def get_entry(x, indices, fill=0):
    for i in indices:
        if not 0 <= i < len(x) or i % 1:
            return fill
        x = x[int(i)]
    return x""",
    "lookup_row": """def lookup_row(table, token):
    if token < 0 or token % 1:
        raise ValueError("ids must be integers >= 0")
    return table[int(token)]""",
    "signum": """def signum(z):
    return z if math.isnan(z) else (z > 0) - (z < 0)""",
    "window_max": """def window_max(window):
    # max() skips a NaN unless it comes first.
    has_nan = any(map(math.isnan, window))
    return math.nan if has_nan else max(window)""",
    "window_argmax": """def window_argmax(window):
    return window.index(max(window)) + 1""",
    "snap": """def snap(z, point, margin):
    # In floats, 0.1 + 0.2 - 0.3 is not 0. Within the
    # margin of rounding error, z counts as the point.
    return point if abs(z - point) < margin else z""",
}
LOOP_ROUTINES_USING_MATH = {"signum", "window_max"}
