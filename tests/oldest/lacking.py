"""The tests that the oldest versions cannot pass, under the reason for each.

A name is a test's id without `tests/`. With no brackets it covers all of the test's parameters, and
in the brackets `*` stands for any text. docs/limits.md tells users the same facts.
"""

COMPILER = "torch.compile and torch.export need torch 2.13"

LACKING = {
    COMPILER: [],
}
