package cli

import (
	"bytes"
	"regexp"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/cli/table"
	"github.com/heddle-scheduler/heddle/internal/jobfile"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
)

func (f *jobFlags) addImage() {
	f.setting("image", "run in the container `IMAGE`: a name in a registry, or the path of an OCI layout folder or a docker save archive")
	f.add("mount", "", "show the node's file or folder `SOURCE[:TARGET][:ro]` in the container (repeatable)", jobfile.AddMount)
	f.toggle("no-entrypoint", "run the command by itself, and not as arguments of the image's ENTRYPOINT")
}

// overrideImage has the variables of --env hold against the image, in a specification that already has the submitter's too.
func (f *jobFlags) overrideImage(spec *heddlev1.JobSpec) {
	if given := blankSpec(); f.apply(given) == nil {
		spec.Image = jobspec.Overriding(spec.Image, given.Env)
	}
}

// dockerRun matches a command, or a line for a shell, that starts a container through Docker's daemon.
const dockerRun = `(^|[\s;&|(/])(nvidia-)?docker(\s+-\S+(\s+[^-\s]\S*)?)*(\s+container|[\s-]+compose)?\s+(run|up)(\s|$)`

func (a *app) warnOfDocker(spec *heddlev1.JobSpec) {
	for _, group := range spec.Groups {
		if runsDocker(withoutComments(spec.Script)) || runsDocker(bytes.Join(jobspec.Command(group), []byte(" "))) {
			a.note("a container of `docker run` belongs to Docker's daemon, so it escapes the job's limits and GPUs, and outlives a cancel; use --image instead")
			return
		}
	}
}

// withoutComments leaves out the lines of a script that are nothing else.
func withoutComments(script []byte) (rest []byte) {
	for line := range bytes.Lines(script) {
		if !bytes.HasPrefix(bytes.TrimSpace(line), []byte("#")) {
			rest = append(rest, line...)
		}
	}
	return rest
}

// runsDocker compiles its pattern only when that may match, to spare every other command the time.
func runsDocker(text []byte) bool {
	return bytes.Contains(text, []byte("docker")) && regexp.MustCompile(dockerRun).Match(text)
}

func describeImage(t *table.Table, image *heddlev1.Image) {
	t.Field("image", image.GetReference())
	if image.GetNoEntrypoint() {
		t.Field("entrypoint", "no")
	}
	for _, m := range image.GetMounts() {
		t.Field("mount", jobfile.FormatMount(m))
	}
}
