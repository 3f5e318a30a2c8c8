package jobfile

import (
	"strings"
	"testing"
)

func TestImagesAndMounts(t *testing.T) {
	t.Chdir("/")
	t.Setenv("HOME", "/home/ada")
	for text, want := range map[string]string{
		"python:3.13": "python:3.13", "docker://host:5000/a/b": "host:5000/a/b", "./layout:v1": "/layout:v1", "out/app.tar.gz": "/out/app.tar.gz",
		"~/app": "/home/ada/app", "oci:layout": "/layout", "Python": "", "a b": "", "app@sha256:12": "", "--cpu": "",
	} {
		s := &spec{}
		if err := Set(s, "image", text); (err == nil) != (want != "") || s.Image.GetReference() != want {
			t.Errorf("the image %q: %v, %v", text, s.Image, err)
		}
	}
	for text, want := range map[string]string{
		"/data": "/data:/data", "data:ro": "/data:/data:ro", "~/a:/b:rw": "/home/ada/a:/b", "/a:b": "", ":/b": "", "/a:/b:z": "",
	} {
		s := &spec{}
		if err := AddMount(s, text); (err == nil) != (want != "") || err == nil && FormatMount(s.Image.Mounts[0]) != want {
			t.Errorf("the mount %q: %v, %v", text, s.Image, err)
		}
	}
	s, err := Read("job.yaml", strings.NewReader("mounts: [/data]\nimage: app\n"))
	if err != nil || Finish(s) != nil || len(s.Groups) != 1 || len(s.Image.Mounts) != 1 {
		t.Errorf("a file that leaves the command to its image: %v, %v", s, err)
	}
}

func TestNoEntrypointMakesAnImageOnlyWhenItIsOn(t *testing.T) {
	for text, want := range map[string]struct{ image, noEntrypoint bool }{
		"no_entrypoint: false":                {false, false},
		"no_entrypoint: false\nimage: debian": {true, false},
		"no_entrypoint: true\nimage: debian":  {true, true},
		"image: debian\nno_entrypoint: true":  {true, true},
	} {
		s, err := Read("job.yaml", strings.NewReader(text+"\ngroups: [{command: [hostname]}]"))
		if err != nil || (s.Image != nil) != want.image || s.Image.GetNoEntrypoint() != want.noEntrypoint {
			t.Errorf("%q gave %v, %v; want %+v", text, s, err, want)
		}
	}
}
