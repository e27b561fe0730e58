"""ToF decoding: from raw samples, phasors or a depth map to distance and confidence."""

from torch import Tensor

from ffx import ops
from ffx.core.inputs import Array, Device
from ffx.core.plan import NO_PLAN, Plan
from ffx.geometry import Rig
from ffx.io import TofDepth
from ffx.tof.amendments import explain_inconsistency
from ffx.tof.brightness import looks_mirrored
from ffx.tof.checks import check_samples
from ffx.tof.demodulation import demodulate, estimate_noise, to_real_samples
from ffx.tof.depth import frame_from_depth
from ffx.tof.frame import TofFrame, penalise_flying_pixels
from ffx.tof.inputs import TofData, as_tof, check_amplitude_scale
from ffx.tof.unwrapping import unwrap


def decode_tof(
    tof: Array | TofDepth,
    rig: Rig,
    device: Device | None = None,
    amplitude_scale: float | None = None,
) -> TofFrame:
    """Decodes one frame of a ToF camera into distance and confidence.

    Raw samples are demodulated, their phases are unwrapped, and they are checked against the rig.

    Args:
        tof: raw samples (frequencies, phase steps, H, W); complex phasors (frequencies, H, W),
            whose angle is 4π·f·distance/c + offset; a depth map (H, W), in integer millimetres or
            float metres unless the rig states a unit; or a `TofDepth`.
        rig: has the ToF camera and, for samples or phasors, the sensor's parameters.
        device: where to work and leave the result; by default where `tof` is.
        amplitude_scale: the `TofDepth.amplitude` at which confidence halves; by default a tenth of
            the frame's median.

    Returns:
        The frame, with the distance along each pixel's ray in metres.

    Raises:
        ValueError: if the data contradicts the rig. The message names the likely cause and its fix.

    Examples:
        A surface at 4 m lies beyond the 1.5 m that 100 MHz alone can measure.

        >>> import numpy as np
        >>> from ffx import Camera, Rig, TofSensor, decode_tof
        >>> camera = Camera((8, 6), [[8, 0, 3.5], [0, 8, 2.5], [0, 0, 1]])
        >>> sensor = TofSensor([20e6, 100e6], np.radians([0, 90, 180, 270]))
        >>> phase = 2 * np.pi * 4.0 / sensor.periods
        >>> pixel = 1000 + 500 * np.cos(phase[:, None] - sensor.phase_steps_rad)
        >>> raw = pixel[:, :, None, None] * np.ones((6, 8))
        >>> frame = decode_tof(raw, Rig(tof=camera, tof_sensor=sensor))
        >>> round(frame.distance[3, 4].item(), 3)
        4.0
    """
    data = _convert_input(tof, rig, device, amplitude_scale)
    frame = decode_frame(data, rig, amplitude_scale)
    raise_if_inconsistent(frame, data, rig)
    return frame


def raise_if_inconsistent(frame: TofFrame, tof: TofData, rig: Rig) -> None:
    """Raises ValueError if `frame`, decoded from `tof`, failed a check or has a reversed sign."""
    if frame.consistent is None or rig.tof_sensor is None:
        return
    if not frame.consistent:
        raise ValueError(explain_inconsistency(tof, rig))
    if rig.tof_sensor.phase_sign is None and looks_mirrored(frame):
        raise ValueError(
            "the ToF frame grows brighter with distance. Most likely the phase's sign is reversed: "
            'in the "tof" entry of rig.json, set "phase_sign": -1. If the scene really is lit like '
            'that, set "phase_sign": 1'
        )


def decode(
    tof: Array | TofDepth,
    rig: Rig,
    device: Device | None = None,
    amplitude_scale: float | None = None,
) -> TofFrame:
    """Decodes a frame like `decode_tof`, but does not refuse samples that contradict the rig.

    Args:
        tof: one frame, in any form that `decode_tof` takes.
        rig: has the ToF camera and, for samples or phasors, the sensor's parameters.
        device: where to work and leave the result; by default where `tof` is.
        amplitude_scale: as for `decode_tof`.

    Returns:
        The frame. Its `consistent` is false if the samples contradict the rig.

    Raises:
        ValueError: if the shape does not match the rig, or a depth map lies mostly past 200 m.

    Examples:
        >>> import numpy as np
        >>> from ffx import Camera, Rig, TofSensor
        >>> from ffx.tof import decode
        >>> camera = Camera((8, 6), [[8, 0, 3.5], [0, 8, 2.5], [0, 0, 1]])
        >>> rig = Rig(tof=camera, tof_sensor=TofSensor([20e6], np.radians([0, 90, 180, 270])))
        >>> bool(decode(np.full((1, 4, 6, 8), np.nan), rig).consistent)
        False
    """
    return decode_frame(_convert_input(tof, rig, device, amplitude_scale), rig, amplitude_scale)


def _convert_input(
    tof: Array | TofDepth, rig: Rig, device: Device | None, amplitude_scale: float | None
) -> TofData:
    data = as_tof(tof, rig, None if device is None else ops.resolve_device(device))
    check_amplitude_scale(amplitude_scale, data)
    return data


def decode_frame(
    tof: TofData,
    rig: Rig,
    amplitude_scale: float | None = None,
    plan: Plan = NO_PLAN,
    known_noise: Tensor | None = None,
) -> TofFrame:
    """`decode`, for data from `as_tof`: demodulation, phase unwrapping, and confidence.

    With an earlier frame's `measure_noise` as `known_noise`, the samples are not checked.
    """
    camera = rig.camera("tof")
    if isinstance(tof, TofDepth):
        return frame_from_depth(tof, camera, rig.tof_sensor, amplitude_scale, plan)
    samples, sensor = to_real_samples(tof, rig, plan)
    signal = demodulate(samples, sensor, plan=plan)
    noise = estimate_noise(signal) if known_noise is None else known_noise
    distance, sigma, certainty = unwrap(signal, noise, sensor)
    return TofFrame(
        distance,
        penalise_flying_pixels(distance, sigma, certainty, camera),
        sigma,
        signal.phase,
        signal.amplitude,
        sensor.unambiguous_range,
        check_samples(samples, signal, noise, sensor, plan).passed()
        if known_noise is None
        else None,
    )


def measure_noise(tof: TofData | None, rig: Rig) -> Tensor | None:
    """`estimate_noise` for raw samples or phasors, and None for anything else."""
    if tof is None or isinstance(tof, TofDepth):
        return None
    return estimate_noise(demodulate(*to_real_samples(tof, rig)))
