"""An export's measured figures in words, for its card and for the terminal."""

from nas.exports.metadata import INT8, ONNX, Metadata
from nas.exports.tallies import percent

_MOST_LOSS = 0.01


def calibration_lines(metadata: Metadata) -> list[str]:
    if not metadata.measured or not metadata.temperature:
        return ["Its confidences are not calibrated."]
    before, after = metadata.measured[ONNX].calibration_error
    return [
        f"Confidences are calibrated on validation data, by a temperature of "
        f"{metadata.temperature:.3g}. On the test split they are {100 * after:.1f} points from its "
        f"accuracy on average, and {100 * before:.1f} without that."
    ]


def operating_point_lines(metadata: Metadata, name: str) -> list[str]:
    """`name` is how to write the point's class."""
    point, measured = metadata.operating_point, metadata.measured
    if not point or not measured:
        return []
    lines = [
        f"The answer is {name} from a probability of {point.threshold:.4g} on, chosen for a "
        f"{point.aim} of {100 * point.wanted:g}% on validation data.",
        f"- validation: {measured[ONNX].at_threshold['val'].with_intervals()}",
        f"- test: {measured[ONNX].at_threshold['test'].with_intervals()}",
    ]
    if INT8 in measured:
        lines.append(f"- test, {INT8}: {measured[INT8].at_threshold['test'].with_intervals()}")
    usual = measured[ONNX].by_class[metadata.classes.index(point.positive)]
    recall, precision = percent(usual.recall), percent(usual.precision)
    return [*lines, f"- test, without the threshold: recall {recall}, precision {precision}"]


def file_rows(metadata: Metadata) -> list[tuple[str, ...]]:
    """A table of the two ONNX files, from its header on. Empty if there is only one."""
    measured, metric = metadata.measured or {}, metadata.metric.replace("_", " ")
    if INT8 not in measured:
        return []
    rows = [
        (
            name,
            f"{own.bytes / 1000:,.0f} kB ({own.bytes / measured[ONNX].bytes:.0%})",
            f"{own.latency_ms:.3g} ms",
            f"{own.val_accuracy:.2%}",
            f"{own.test_accuracy:.2%}",
        )
        for name, own in measured.items()
    ]
    return [("file", "size", "latency", f"validation {metric}", f"test {metric}"), *rows]


def int8_warnings(metadata: Metadata) -> list[str]:
    measured = metadata.measured or {}
    if INT8 not in measured:
        return []
    fp32, int8, warnings = measured[ONNX], measured[INT8], []
    if (loss := fp32.test_accuracy - int8.test_accuracy) > _MOST_LOSS:
        images = sum(own.images for own in fp32.by_class)
        warnings.append(f"{INT8} loses {100 * loss:.1f} points on the {images:,} test images.")
    if (int8.latency_ms or 0) > (fp32.latency_ms or 0):
        warnings.append(f"{INT8} is the slower file on this CPU; time both on the device.")
    return warnings
