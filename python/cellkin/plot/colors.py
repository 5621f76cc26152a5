"""Colors that are distinguishable under color vision deficiency: Okabe and Ito's palette, then Tol's."""

PALETTE = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#f0e442"),
    *("#332288", "#882255", "#999933", "#44aa99", "#aa4499"),
)
FOREGROUND_COLOR = "#222222"
DARK_GRAY = "#888888"
LIGHT_GRAY = "#e4e4e4"
