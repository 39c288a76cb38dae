import pytest


@pytest.fixture(autouse=True, scope="session")
def no_default_ledger():
    """Tests write nothing in the user's data folder. Those of the default ledger name one of their own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HUSHBAYES_LEDGER", "")
        yield
