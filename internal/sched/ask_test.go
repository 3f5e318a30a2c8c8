package sched

import (
	"reflect"
	"testing"
)

func TestAsksShareASpecificationOnlyIfEveryFieldIsEqual(t *testing.T) {
	var spec AskSpec
	var try func(v reflect.Value, name string)
	try = func(v reflect.Value, name string) {
		switch v.Kind() {
		case reflect.Struct:
			for i := range v.NumField() {
				try(v.Field(i), name+"."+v.Type().Field(i).Name)
			}
			return
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		case reflect.Map:
			v.Set(reflect.ValueOf(map[string]string{"a": "b"}))
		case reflect.Bool:
			v.SetBool(true)
		case reflect.String:
			v.SetString("a")
		default:
			v.SetInt(1)
		}
		var app App
		if plain, changed := app.share(&AskSpec{}), app.share(&spec); plain == changed || app.share(&spec) != changed {
			t.Errorf("with %s set, asks share the wrong specification, or none", name)
		}
		v.SetZero()
	}
	try(reflect.ValueOf(&spec).Elem(), "AskSpec")
}
