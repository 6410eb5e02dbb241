import pickle

import pytest

import tfcffi as tfc
from tfcffi import errors


def test_status_starts_ok_and_reads_back_what_was_set():
    status = tfc.Status()
    assert (status.code, status.message, status.ok) == (tfc.Code.OK, "", True)
    status.check()
    status.set(tfc.Code.CANCELLED, "cancel")
    assert repr(status) == "Status(CANCELLED, 'cancel')"


def test_closed_status_refuses_use():
    with tfc.Status() as status:
        status.close()
    with pytest.raises(errors.ClosedError):
        status.check()


def test_payloads_that_would_be_lost_are_refused():
    with pytest.raises(errors.FailedPreconditionError):
        tfc.Status().set_payload("key", "value")
    with pytest.raises(ValueError, match="NUL"):
        tfc.Status(tfc.Code.UNKNOWN, payloads={"key": b"a\0b"})


@pytest.mark.parametrize("code", list(tfc.Code)[1:], ids=lambda code: code.name)
def test_each_code_raises_its_own_class_which_pickles(code):
    with pytest.raises(errors.Error) as raised:
        tfc.Status(code, "é went wrong", {"key": "value"}).check()
    raised.value.op = "Op"
    error = pickle.loads(pickle.dumps(raised.value))
    assert type(error).__name__ == code.name.title().replace("_", "") + "Error"
    assert (error.code, error.payloads, str(error)) == (code, {"key": b"value"}, "Op: é went wrong")
    assert type(error).__bases__[1].__module__ == "builtins"
