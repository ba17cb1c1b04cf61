"""Every row of the table, in its order."""

from benchmarks.cases import apss, comparators, extending, models, pipeline, regions

CASES = [*pipeline.CASES, *apss.CASES, *models.CASES, *comparators.CASES, *regions.CASES, *extending.CASES]
