"""CATE: tests of many outcomes, adjusted for hidden confounders."""
