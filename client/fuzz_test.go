package client

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/internal/auth"
)

// $CA in the input stands for a certificate, which few changes would leave valid.
func FuzzParseConfig(f *testing.F) {
	certificate, key, _ := auth.NewAuthority("c", time.Now())
	authority, err := auth.LoadAuthority(certificate, key)
	if err != nil {
		f.Fatal(err)
	}
	ca := `"` + strings.ReplaceAll(authority.PEM(), "\n", `\n`) + `"`
	f.Add("cluster: c\nmanagers: ['a:1', '[::1]:2']\nca: $CA\nuser: '007'\ntoken: t")
	f.Add("managers: t")
	f.Add("token: [t]")
	f.Fuzz(func(t *testing.T, text string) {
		config, err := parseConfig("ada.yaml", []byte(strings.Replace(text, "$CA", ca, 1)))
		if err != nil {
			if !strings.Contains(err.Error(), "ada.yaml") {
				t.Fatalf("the error does not name the file: %v", err)
			}
			return
		}
		saved, err := config.YAML()
		if again, _ := parseConfig("ada.yaml", saved); err != nil || !reflect.DeepEqual(again, config) {
			t.Fatalf("%+v reads back as %+v, %v", config, again, err)
		}
	})
}
