"""Models of how sites are edited and observed, and their parameters.

Each site model is one Rust file in ``site_model/models`` and one `SiteModelSpec` subclass, which `registry`
lists. The parameters are declared in Rust, and `parameters` reads that declaration.
"""
