# Generated from gems/_ops. Do not edit.
from gems._ops.addkron import addkron, addkron_
from gems._ops.baddbmm import baddbmm, baddbmm_
from gems._ops.bkron import bkron
from gems._ops.bmm import bmm
from gems._ops.gather import gather
from gems._ops.kron import kron
from gems._ops.kron_linear import kron_linear
from gems._ops.mv import mv
from gems._ops.outer import outer
__all__ = ['addkron', 'addkron_', 'baddbmm', 'baddbmm_', 'bkron', 'bmm', 'gather', 'kron', 'kron_linear', 'mv', 'outer']
