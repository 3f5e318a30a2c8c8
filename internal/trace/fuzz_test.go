package trace

import (
	"regexp"
	"strings"
	"testing"
)

func FuzzParse(f *testing.F) {
	form := regexp.MustCompile(`^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$`)
	good := Root("a").String()
	for _, text := range []string{good, strings.ToUpper(good), good[:53] + "0A", good[:36] + "0000000000000000-01", "01" + good[2:]} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		c := Parse(text)
		valid := form.MatchString(text) && strings.Trim(text[3:35], "0") != "" && strings.Trim(text[36:52], "0") != ""
		if c.Valid() != valid || !valid && c != (Context{}) || Parse(c.String()) != c {
			t.Fatalf("got %+v", c)
		}
	})
}
