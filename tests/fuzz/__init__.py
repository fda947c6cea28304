"""`make fuzz` runs these targets under a coverage-guided fuzzer. The tests run them briefly."""
