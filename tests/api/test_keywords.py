"""A mistyped keyword gets the nearest name, from everything that is public."""

import inspect

import pytest

import hushbayes as hb


def public_callables():
    for name in hb.__all__:
        public = getattr(hb, name)
        if not callable(public) or (inspect.isclass(public) and issubclass(public, Exception)):
            continue
        yield public
        if inspect.isclass(public):
            members = (getattr(public, member) for member in dir(public) if not member.startswith("_"))
            yield from (member for member in members if inspect.isfunction(member) or inspect.ismethod(member))


def test_every_keyword_of_everything_public_is_suggested():
    for public in public_callables():
        for keyword in set(inspect.signature(public).parameters) - {"self"}:
            with pytest.raises(TypeError, match=f"Did you mean '{keyword}'") as caught:
                public(**{keyword + keyword[-1]: "a secret"})
            assert isinstance(caught.value, hb.HushbayesError)
            assert "secret" not in str(caught.value)
