"""Every family's table. Where several wrap one module, the first is outermost."""

from outboard.compat import _bridges_table, _tensorflow_addons
from outboard.compat._layers import bigvgan
from outboard.compat._layers import table as layers
from outboard.compat._phiflow import phiml_sampling
from outboard.compat._phiflow import table as phiflow
from outboard.compat._pytorch import flow_table
from outboard.compat._pytorch import table as pytorch
from outboard.compat._tflib import table as tflib

TABLES = tuple(
    family.TABLE
    for family in (
        _bridges_table,
        phiflow,
        phiml_sampling,
        _tensorflow_addons,
        layers,
        bigvgan,
        flow_table,
        pytorch,
        tflib,
    )
)
