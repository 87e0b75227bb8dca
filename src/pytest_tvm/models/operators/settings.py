"""Which inputs and attributes say how an operator works, and are not data that it works on.

A bug report keeps these. Whatever is not listed counts as the user's data, and is replaced.
"""


def _by_operator(*groups: tuple[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    return {name: positions for names, positions in groups for name in names.split()}


#: The positions of shapes, axes, counts and switches.
INPUTS = _by_operator(
    ("BlackmanWindow ConstantOfShape HammingWindow HannWindow If", (0,)),
    ("AffineGrid CenterCropPad CumProd CumSum Expand OneHot Reshape Split SplitToSequence", (1,)),
    ("SequenceAt SequenceErase Squeeze TopK Trilu Unpack Unsqueeze Upsample", (1,)),
    ("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin", (1,)),
    ("ReduceProd ReduceSum ReduceSumSquare", (1,)),
    ("MaxUnpool NonMaxSuppression SequenceInsert", (2,)),
    ("Loop", (0, 1)),
    ("Col2Im DFT Dropout Tile", (1, 2)),
    ("Pad STFT", (1, 3)),
    ("Resize", (1, 2, 3)),
    ("Slice", (1, 2, 3, 4)),
    ("MelWeightMatrix", (0, 1, 2, 3, 4)),
)

#: Exponents, bounds and thresholds. They are settings only where the model states one number.
INPUTS_IF_FIXED = _by_operator(
    ("BitShift Pow", (1,)),
    ("Pad", (2,)),
    ("Clip", (1, 2)),
    ("NonMaxSuppression", (3, 4)),
    ("Range", (0, 1, 2)),
)

#: The modes, sizes and layout of an operator whose other attributes are fitted.
UNFITTED_ATTRIBUTES = frozenset(
    """
    aggregate_function kernel_type mode multi_class one_class post_transform zeros
    case_change_action is_case_sensitive locale
    max_gram_length max_skip_count min_gram_length ngram_counts ngram_indexes
    n_supports n_targets targets vectors_per_class
    class_nodeids class_treeids target_nodeids target_treeids tree_roots
    nodes_falseleafs nodes_falsenodeids nodes_modes nodes_nodeids nodes_treeids
    nodes_trueleafs nodes_truenodeids
    """.split()
)

#: Fitted attributes that choose among features, classes or sides, where 0 is always valid.
FITTED_CHOICES = frozenset(
    "class_ids leaf_targetids nodes_featureids nodes_missing_value_tracks_true target_ids".split()
)
