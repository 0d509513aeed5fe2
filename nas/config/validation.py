"""From plain values to typed settings, or to one line that says what is wrong."""

from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from nas.errors import UserError


def validate[T](kind: type[T], config: dict[str, Any]) -> T:
    # Pydantic takes no config for a bare dataclass, so it is wrapped.
    rules = ConfigDict(allow_inf_nan=False)
    adapter = TypeAdapter(tuple[kind], config=rules)  # type: ignore[valid-type]
    try:
        return adapter.validate_python((config,))[0]
    except ValidationError as error:
        raise UserError(_explain(error, config)) from None


def _explain(error: ValidationError, config: dict[str, Any]) -> str:
    """The first bad option, with what each of its types would have accepted."""
    reasons: dict[str, list[str]] = {}
    for problem in error.errors():
        path, value = [], config
        for step in problem["loc"][1:]:  # also holds the names of a union's members
            if isinstance(value, dict) and (step in value or problem["type"] == "missing"):
                path.append(str(step))
                value = value.get(str(step))  # type: ignore[assignment]
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if isinstance(value, dict) and problem["type"] == "value_error":
            return reason
        option = f"{'.'.join(path)}={value}"
        reasons.setdefault(option, []).append(reason.partition(", unable to")[0])
    option, (first, *others) = next(iter(reasons.items()))
    return " or ".join([f"{option}: {first}", *(r.removeprefix("it should be ") for r in others)])
