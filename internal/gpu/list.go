package gpu

import (
	"encoding/csv"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

var listArguments = []string{"--query-gpu=index,uuid,name,memory.total,mig.mode.current", "--format=csv,noheader,nounits"}

// device is one GPU of the machine.
type device struct {
	// index is nvidia-smi's, which follows the PCI bus.
	index       int
	uuid, model string
	// mebibytes is 0 for a GPU that has no memory of its own.
	mebibytes int64
	// mig is set if the GPU is cut into instances, so that CUDA cannot use it whole.
	mig bool
	// minor is the N of /dev/nvidiaN.
	minor uint32
}

// parseList returns the GPUs in the order of their indexes, and the lines that describe none.
// A GPU that has fallen off the bus leaves a sentence, or a row with errors in place of values.
func parseList(output string) (devices []device, strays []string) {
	for line := range strings.Lines(output) {
		// A notice, such as of a corrupted infoROM, comes on top of its GPU's row.
		if line = strings.TrimSpace(line); line == "" || strings.HasPrefix(line, "WARNING:") {
			continue
		}
		d, ok := parseRow(line)
		if ok && !slices.ContainsFunc(devices, func(other device) bool { return other.index == d.index || other.uuid == d.uuid }) {
			devices = append(devices, d)
		} else {
			strays = append(strays, line)
		}
	}
	slices.SortFunc(devices, func(a, b device) int { return a.index - b.index })
	return devices, strays
}

func parseRow(line string) (d device, ok bool) {
	reader := csv.NewReader(strings.NewReader(line))
	reader.TrimLeadingSpace, reader.FieldsPerRecord = true, 5
	row, err := reader.Read()
	// The fields go into labels and variables, which must be text.
	if err != nil || slices.ContainsFunc(row, isFault) || !utf8.ValidString(line) || strings.Contains(line, "\x00") {
		return d, false
	}
	d = device{uuid: row[1], model: modelName(row[2]), mig: row[4] == "Enabled"}
	if d.index, err = strconv.Atoi(row[0]); err != nil || d.index < 0 || !strings.HasPrefix(d.uuid, "GPU-") {
		return d, false
	}
	if !isAbsent(row[3]) {
		d.mebibytes, err = strconv.ParseInt(row[3], 10, 64)
	}
	return d, err == nil && d.mebibytes >= 0
}

// isAbsent reports whether a field stands for a value that a healthy GPU need not give.
func isAbsent(field string) bool {
	return slices.Contains([]string{"N/A", "Not Supported", "Insufficient Permissions"}, strings.Trim(field, "[]"))
}

// isFault matches such fields as "[GPU is lost]" and "[GPU requires reset]".
func isFault(field string) bool { return strings.HasPrefix(field, "[") && !isAbsent(field) }

// modelName drops the vendor and its brands, which drivers give for some cards and not for others.
func modelName(name string) string {
	words := strings.Fields(name)
	for len(words) > 1 && slices.Contains([]string{"NVIDIA", "Tesla", "GeForce"}, words[0]) {
		words = words[1:]
	}
	return strings.Join(words, "-")
}

// selectVisible reads a value of CUDA_VISIBLE_DEVICES. As for CUDA, the list ends at an entry that names no GPU.
func selectVisible(devices []device, value string) (selected []device, err error) {
	named := map[string]bool{}
	for entry := range strings.SplitSeq(value, ",") {
		// These are the usual ways of naming none.
		if entry = strings.TrimSpace(entry); entry == "" || entry == "-1" || entry == "NoDevFiles" {
			break
		}
		matches := slices.DeleteFunc(slices.Clone(devices), func(d device) bool {
			return entry != strconv.Itoa(d.index) && (!strings.HasPrefix(entry, "GPU-") || !strings.HasPrefix(d.uuid, entry))
		})
		if len(matches) != 1 {
			err = fmt.Errorf("%q matches %d GPUs; use the indexes or GPU UUIDs that `nvidia-smi -L` shows", entry, len(matches))
			break
		}
		named[matches[0].uuid] = true
	}
	return slices.DeleteFunc(slices.Clone(devices), func(d device) bool { return !named[d.uuid] }), err
}
