"""The tests that the oldest versions cannot pass, under the reason for each.

A name is a test's id without `tests/`. With no brackets it covers all of the test's parameters, and
in the brackets `*` stands for any text. docs/limits.md tells users the same facts.
"""

COMPILER = "torch.compile and torch.export need torch 2.13"

LACKING = {
    # The plugin also skips each test that takes the `compiler` fixture.
    COMPILER: [
        "classes/test_tracers.py::test_torch_export",
        "display/test_text.py::test_printing_in_a_compiled_function",
        "display/test_text.py::test_printing_leaves_an_exported_axis_dynamic",
        "docs/test_manual.py::test_the_examples_run_in_order[jit.md]",
        "docs/test_notebooks.py::test_it_runs_and_shows_what_was_committed[compiled]",
        "hooks/test_tracing.py::test_export_with_a_dynamic_batch_axis",
        "hooks/test_tracing_table.py::test_torch_export",
        "packed/test_traced.py::test_torch_export",
        "test_advice.py::test_every_message_that_names_a_function_has_a_row",
        "test_advice.py::test_the_advice_works[bt.collate spec]",
        "test_imports.py::test_names_that_load_at_their_first_use_act_as_the_others",
    ],
    "torch 2.5 has no float8_e8m0fnu or float4_e2m1fn_x2; the version 1 fixture holds the first": [
        "files/test_damaged.py::"
        "test_a_well_formed_header_of_nonsense_is_refused_or_gives_a_sound_tree",
        "files/test_damaged.py::test_the_helpers_rebuild_a_good_file",
        "files/test_files.py::test_a_file_rewritten_by_safetensors_still_loads",
        "files/test_files.py::test_the_version_1_fixture_loads",
        "files/test_files.py::test_torch_dtypes_keep_every_bit[float4_e2m1fn_x2]",
        "files/test_files.py::test_torch_dtypes_keep_every_bit[float8_e8m0fnu]",
    ],
    "torch 2.5 cannot gather float8, or save uint16, uint32 and uint64": [
        "classes/test_operations.py::test_a_chain_with_instances_in_it_follows_the_model[torch-*]",
        "ops/test_donate.py::test_dtypes_that_torch_has_few_kernels_for[dtype2]",
        "test_chains.py::test_a_chain_follows_the_model[torch-*]",
        "tree/test_casting.py::test_a_number_enters_unchanged_or_is_refused[torch-float8*]",
    ],
    "torch 2.5's mse_loss does not support half precision on the CPU": [
        "arrays/test_alike_tensors.py::"
        "test_the_short_route_gives_what_the_general_one_does[*dtype0]",
        "arrays/test_alike_tensors.py::"
        "test_the_short_route_gives_what_the_general_one_does[*dtype1]",
    ],
    "torch 2.5's store takes no socket of ours, so torchrun would listen beyond loopback": [
        "distributed/test_distributed.py::"
        "test_the_torchrun_example_learns_and_no_gloo_worker_outlives_it",
    ],
    "torch 2.5 warns that vmap has no quick rule for scatter_reduce": [
        "hooks/test_tracing_table.py::test_vmap[torch-lists.scatter]",
    ],
    "before pyarrow 26, Parquet cannot hold a null fixed-size list": [
        "arrow/test_arrow.py::test_generated_trees_round_trip[*parquet*]",
        "arrow/test_arrow.py::test_leaves_keep_their_dtype_and_values[parquet-fortran]",
        "arrow/test_arrow.py::test_leaves_keep_their_dtype_and_values[parquet-reversed]",
        "arrow/test_arrow.py::test_structures[parquet-masked axis]",
        "arrow/test_packed.py::test_a_packed_is_written_as_its_ragged_is[*parquet*]",
    ],
    "pyarrow 21 takes no UUID objects": [
        "arrow/test_arrow.py::test_leaves_keep_their_dtype_and_values[*uuids*]",
    ],
    "torch 2.5's error for a sparse tensor advises a method that does not exist": [
        "arrow/test_arrow.py::test_what_arrow_cannot_hold_is_refused_by_path[*to_dense]",
    ],
}
