from .event_table import EventTable as EventTable
from .event_table import list_data_sets as list_data_sets
from .event_table import read_fcs as read_fcs
from .spillover import Spillover as Spillover
from .spillover import read_spillover as read_spillover
