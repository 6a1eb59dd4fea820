import click
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from rclpy.node import Node

from oiparts_ros.cli.settings_options import settings_options
from oiparts_ros.ros.session import open_ros_context, use_default_dds_profile
from oiparts_ros.settings import Settings
from oiparts_ros.tools.harness import use_private_domain


@click.command()
@settings_options
def print_settings(settings):
    click.echo(settings.model_dump_json())


def format_blocks(*blocks):
    return "".join(f"{pattern}:\n  ros__parameters:\n    {line}\n" for pattern, line in blocks)


def run_with_file(directory, text, *flags, encoding="utf-8"):
    (path := directory / "robot.yaml").write_text(text, encoding)
    return CliRunner().invoke(print_settings, ["--params-file", str(path), *flags])


def read_ros_parameters(path, node_name):
    """The settings that a real node named `node_name` receives from the file."""
    namespace, _, name = node_name.rpartition("/")
    with (
        use_private_domain(),
        use_default_dds_profile(),  # a process's first node fixes the profile for all later tests
        open_ros_context(["--ros-args", "--params-file", str(path)]) as context,
    ):
        node = Node(
            name, namespace=namespace, context=context, automatically_declare_parameters_from_overrides=True
        )
        parameters = node.get_parameters_by_prefix("")
        node.destroy_node()
    return {name: parameters[name].value for name in parameters.keys() & Settings.model_fields.keys()}


PATTERNS = [
    "/**",
    "/*",
    "oiparts",
    "/oiparts",
    "/left/oiparts",
    "/left/**",
    "/*/oiparts",
    "/**/oiparts",
    "/camera/**",
]
# Each name has values of one YAML type. For a repeated name with mixed types, rcl does not take the last.
LINES = [
    *(f"tokens: {value}" for value in ("100", "0400", "0x40")),
    "crop_tokens: '200'",
    *(f"temperature: {value}" for value in ("1e-2", ".5")),
    "hub_penalty: 1",
    *(f"refine: {value}" for value in ("n", "Yes", "OFF")),
    "solver_side:\t64\t# after a tab",
    "dinov2_model: 2026-01-08",
    "backbones: [diffusion, dinov2]",
    "tokens: 64\n    tokens: 32",
]


@given(
    st.lists(st.tuples(st.sampled_from(PATTERNS), st.sampled_from(LINES)), max_size=8),
    st.sampled_from(["/oiparts", "/left/oiparts", "/left/wrist/parts"]),
)
def test_the_settings_match_those_of_a_real_node(tmp_path_factory, blocks, node_name):
    directory = tmp_path_factory.mktemp("parameters")
    result = run_with_file(directory, format_blocks(("/**", "tightness: 0.1"), *blocks), "--node", node_name)
    expected = Settings.from_preset(**read_ros_parameters(directory / "robot.yaml", node_name))
    assert Settings.model_validate_json(result.stdout) == expected


@pytest.mark.parametrize(
    "text",
    [
        format_blocks(("/**", "tokens: 99"), ("/**", "use_sim_time: true")),
        format_blocks(("/**", "tokens: 99"), ("/camera/**", "device: /dev/video2"), ("yolo", "device: cpu")),
        format_blocks(("/**", "tokens: 99"), ("camera", "preset: high_density")),
        format_blocks(("oiparts", "tokens: 99"), ("/arm/**", "tokens: 20"), ("not_oiparts", "tokens: 30")),
        format_blocks(
            ("/**/oiparts", "tokens: 20"), ("/arm/oiparts", "use_sim_time: true"), ("/arm/*", "tokens: 99")
        ),
        format_blocks(("/**", "tokens: 20"), ("/*/oiparts", "tokens: 99")),
        format_blocks(("oiparts", "tokens: 20"), ("/**", "tokens: 30"), ("/oiparts", "tokens: 99")),
        format_blocks(("/wrist_parts", "tokens: 99")),
        "arm:\n  oiparts:\n    ros__parameters: {tokens: 99, camera: {device: usb}}",
        "---\n" + format_blocks(("/**", "tokens: 99")) + "---\n" + format_blocks(("/**", "max_rate: 1.0")),
        "\ufeff" + format_blocks(("/**", "tokens: 99  # größer")).replace("\n", "\r\n"),
    ],
    ids=range(11),
)
def test_the_only_oiparts_node_is_inferred(tmp_path, text):
    assert Settings.model_validate_json(run_with_file(tmp_path, text).stdout) == Settings.from_preset(
        tokens=99
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (
            format_blocks(("/a/oiparts", "tokens: 99"), ("/oiparts", "refine: no")),
            "/a/oiparts, /oiparts; name",
        ),
        (format_blocks(("/**", "tokens: 99"), ("/a/**", "tokens: 20")), "settings for /a/**; name"),
        (format_blocks(("/**", "tokens: 99"), ("/wrist", "tokens: 20")), "settings for /wrist; name"),
        (format_blocks(("/camera/**", "device: cpu")), "no ros__parameters for /oiparts"),
        ("", "no ros__parameters for /oiparts"),
        ("tokens: 99", "line 1: a value is outside"),
        ("/**:\n  ros__parameters:\n    refine: no\n  tokens: 99", "line 4: a value is outside"),
        ("/**:\n  ros__parameters:\n  tokens: 99", "line 2: ros__parameters needs"),
        (format_blocks(("/**", "tokens:")), "line 3: a parameter has no value"),
        (format_blocks(("/**", "tokens: &n 99"), ("/**", "solver_side: *n")), "line 6: ROS does not support"),
        (format_blocks(("/**", "min_evidence: 0,7")), "min_evidence = '0,7'"),
        (format_blocks(("/**", "preset: [accurate]")), "setting preset"),
        ("/**:\n\tros__parameters:", "not valid YAML: line 2"),
    ],
    ids=range(13),
)
def test_an_ambiguous_or_invalid_file_is_rejected(tmp_path, text, expected_message):
    assert expected_message in str(run_with_file(tmp_path, text).exception)


def test_a_non_utf8_file_is_rejected(tmp_path):
    result = run_with_file(tmp_path, format_blocks(("/**", "tokens: 99  # 把手")), encoding="gbk")
    assert "save it as UTF-8" in str(result.exception)


def test_a_misspelled_setting_causes_a_warning(tmp_path):
    assert "did you mean tokens?" in run_with_file(tmp_path, format_blocks(("/**", "token: 99"))).stderr
