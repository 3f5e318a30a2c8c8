package gpu

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzList(f *testing.F) {
	f.Add("1, GPU-b, NVIDIA A100 80GB, 81920, Disabled\n0, GPU-a, Tesla T4, [N/A], Enabled\n2, [GPU is lost], x, 1, N/A\n", "1,GPU-a")
	f.Add("0, GPU-a, A\x00\xff, 9223372036854775807, N/A\n", "0,0,7")
	f.Fuzz(func(t *testing.T, output, visible string) {
		devices, _ := parseList(output)
		for i, d := range devices {
			if d.index < 0 || d.mebibytes < 0 || i > 0 && d.index <= devices[i-1].index {
				t.Fatalf("got %+v", devices)
			}
		}
		selected, _ := selectVisible(devices, visible)
		if len(selected) > strings.Count(visible, ",")+1 {
			t.Fatalf("it selects %+v", selected)
		}
		for key, value := range (&Set{offered: devices}).Labels() {
			if len(value) > maxLabel || !utf8.ValidString(value) || strings.Contains(value, "\x00") {
				t.Fatalf("a manager would refuse the node for the label %s=%q", key, value)
			}
		}
	})
}

func TestARowThatIsNotTextIsNoGPU(t *testing.T) {
	devices, strays := parseList("0, GPU-a, A\x00, 1, N/A\n1, GPU-\xff, A, 1, N/A\n2, GPU-c, A, 1, N/A\n")
	if len(devices) != 1 || devices[0].uuid != "GPU-c" || len(strays) != 2 {
		t.Errorf("got %+v, and the strays %q", devices, strays)
	}
}

func FuzzTopology(f *testing.F) {
	f.Add("\t\x1b[4mGPU0\tGPU1\tGPU2\tCPU Affinity\x1b[0m\nGPU0\t X \tNV4\tSYS\t0-7\nGPU1\tNV4\t X \tPHB\nGPU2\tSYS\tPHB\t X \n")
	f.Fuzz(func(t *testing.T, output string) {
		distances, err := parseTopology(output, []device{{index: 0}, {index: 1}, {index: 2}})
		if err != nil {
			if !strings.Contains(err.Error(), "nvidia-smi topo -m") {
				t.Fatalf("the error does not name the command: %v", err)
			}
			return
		}
		groups := linkGroups(distances)
		for i, lowest := range groups {
			if len(groups) != 3 || int(lowest) > i || groups[lowest] != lowest {
				t.Fatalf("the groups are %v", groups)
			}
		}
	})
}
