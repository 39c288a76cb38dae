"""The JAX primitives that a row function may use. `isolation` refuses any other.

To be listed, a primitive must compute its result from its operands and do nothing else. To be in `BATCHED`, its rule
for `vmap` must also keep the rows apart, even where one of them holds NaN. Before adding one, read that rule and the
primitive's lowering. The names are those of JAX 0.10 to 0.12, and some exist in only one of these.

Left out on purpose:
- callbacks, printing, `checkify`, foreign functions, exported programs and Pallas kernels, which run unseen code;
- collectives such as `psum`, `axis_index`, `shard_map` and `custom_vmap`, which can see the batch;
- random generators other than threefry: under `vmap`, some draw every row's numbers from the first row's key;
- mutable references, tokens and `dce_sink`, which are side effects;
- `svd`: on an infinite entry, LAPACK's never returns, or complains on standard output.
"""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Each entry of the result depends on the same entry of each operand.
_ELEMENTWISE = _names("""
    abs add add_any cbrt ceil clamp div floor fma fmuladd integer_pow max min mul mulhi neg nextafter
    one_minus_square polynomial pow rem round rsqrt sign sqrt square sub
    exp exp2 exp2m1 expm1 log log1p log2 log2p1 logistic
    acos acosh acospi asin asinh asinpi atan atan2 atan2pi atanh atanpi cos cosh cospi sin sinh sinpi tan tanh tanpi
    eq eq_to ge gt is_finite le le_to lt lt_to ne select_n
    and clz not or population_count shift_left shift_right_arithmetic shift_right_logical xor
    bitcast_convert_type complex conj convert_element_type from_edtype imag real reduce_precision to_edtype
""")

# Elementwise too. Those that iterate, such as `igamma`, freeze each entry once it has converged.
_SPECIAL_FUNCTIONS = _names("""
    bessel_i0e bessel_i1e digamma erf erf_inv erfc igamma igamma_grad_a igammac lgamma polygamma zeta
""")

# These return their operand's values, and only tell JAX or the compiler how to treat them.
_ANNOTATIONS = _names("""
    copy device_put layout_constraint name optimization_barrier relayout reshard sharding_constraint stage
    stop_gradient tie
""")

# These make or move entries, by positions that are fixed in the trace.
_SHAPES = _names("""
    broadcast_in_dim concatenate iota pad reshape rev slice split squeeze stack tile transpose unstack
""")

# Placeholders, as for the branch that a gradient did not take. They are zeros, except that on an accelerator the
# memory of `empty` is not cleared, so `isolation` refuses it there.
_PLACEHOLDERS = _names("empty empty2")

# A row's indices never address the axis of rows. One that is out of bounds is clamped or dropped within the row.
_INDEXING = _names("""
    dynamic_slice dynamic_update_slice gather scatter scatter-add scatter-max scatter-min scatter-mul scatter-sub
""")

# These combine entries along named axes, and `vmap` never names the axis of rows. A window on it is one row wide.
_ALONG_AXES = _names("""
    argmax argmin reduce reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum reduce_xor
    cumlogsumexp cummax cummin cumprod cumsum
    approx_top_k sort top_k
    reduce_window reduce_window_max reduce_window_min reduce_window_sum
    select_and_gather_add select_and_scatter select_and_scatter_add
    dot_general fft
""")

# Batched, these take a stack of matrices, or more right-hand sides, and treat each by itself.
_LINEAR_ALGEBRA = _names("""
    cholesky cholesky_update eig eigh geqp3 geqrf hessenberg householder_product lu lu_pivots_to_permutation
    ormqr qr schur symmetric_product triangular_solve tridiagonal tridiagonal_solve
""")

# Each draw is a function of its own key. `isolation` checks that the keys are threefry's.
_RANDOM = _names("""
    iota_2x32_shape random_bits random_clone random_fold_in random_gamma random_gamma_grad random_poisson
    random_seed random_split random_unwrap random_wrap raw_bits threefry2x32
""")

# These run inner traces, which `isolation` checks too. Where rows take different branches, or leave a loop at
# different times, each row's result is selected, not multiplied by a mask. A custom derivative is either in the
# trace already or never run.
_CONTROL_FLOW = _names("""
    cond platform_index scan while
    call closed_call eval_jaxpr jit remat2
    custom_jvp_call custom_linear_solve custom_vjp_call remat_opt
""")

BATCHED = (
    _ELEMENTWISE
    | _SPECIAL_FUNCTIONS
    | _ANNOTATIONS
    | _SHAPES
    | _PLACEHOLDERS
    | _INDEXING
    | _ALONG_AXES
    | _LINEAR_ALGEBRA
    | _RANDOM
    | _CONTROL_FLOW
)

# Batched, these may be computed for all rows together under a mask of zeros, and 0 · NaN would spoil every row.
_SPREAD_NAN = _names("""
    conv_general_dilated ragged_dot_general scaled_dot scaled_matmul scaled_matmul_wrapper
    dot_product_attention_fwd dot_product_attention_fwd_wrapper
    dot_product_attention_bwd dot_product_attention_bwd_wrapper
""")

# This one iterates until the whole batch has converged, so one row would set the others' last digits.
_ITERATE_TOGETHER = _names("regularized_incomplete_beta")

# Products with a sparse matrix, as in NumPyro's `CAR`. They are experimental, so their batching is not relied on.
_SPARSE = _names("""
    bcoo_dot_general bcoo_dot_general_sampled bcoo_extract bcoo_fromdense bcoo_todense bcoo_transpose
""")

# A function that uses any of these runs in a loop over the rows, where it is never batched.
ROW_BY_ROW = _SPREAD_NAN | _ITERATE_TOGETHER | _SPARSE

ALLOWED = BATCHED | ROW_BY_ROW
