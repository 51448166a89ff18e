"""Every form, by family."""

from . import forms, fusions, matrix_forms

FAMILIES = {
    family.__name__: list(
        {(form.text, form.results, form.inputs): form for form in family()}.values()
    )
    for family in (
        forms.integers,
        forms.bits,
        forms.comparisons,
        forms.floats,
        forms.halves,
        fusions.fusions,
        forms.approximations,
        forms.conversions,
        forms.atomics,
        forms.video,
        forms.warps,
        matrix_forms.products,
        matrix_forms.transfers,
    )
}
