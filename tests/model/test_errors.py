import pytest

from qmon.model.errors import BadInput
from qmon.model.settings import Settings


def test_a_parameter_that_is_given_as_an_option_is_pointed_to_param():
    with pytest.raises(BadInput, match="parameters go under param"):
        Settings().with_pairs("average=5")
