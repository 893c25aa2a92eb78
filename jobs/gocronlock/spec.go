package gocronlock

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"reflect"
	"runtime"
	"time"

	"github.com/go-co-op/gocron/v2"
)

// spec is what sharing a job depends on, and a gocron.Job does not tell.
type spec struct {
	// key is the same in each process that has the job. It is the job's name, and
	// if that is only its function's, a digest of its plain arguments too.
	key string
	// vague means that it has no name of its own, and an argument that key leaves out.
	vague       bool
	immediately bool   // WithStartImmediately
	limit       uint64 // WithLimitedRuns, or 0
}

// reader returns an option that fills s in from the job. It must be the last.
func (s *spec) reader() gocron.JobOption { return inspect(gocron.JobOption(nil), s.read) }

// inspect makes an option like its first argument, whose J gocron does not export.
func inspect[J any](_ func(*J, time.Time) error, read func(reflect.Value) error) func(*J, time.Time) error {
	return func(job *J, _ time.Time) error { return read(reflect.ValueOf(job).Elem()) }
}

func (s *spec) read(job reflect.Value) error {
	name, function, args := job.FieldByName("name"), job.FieldByName("function"), job.FieldByName("parameters")
	immediately, limit := job.FieldByName("startImmediately"), job.FieldByName("limitRunsTo")
	if name.Kind() != reflect.String || function.Kind() != reflect.Interface || args.Kind() != reflect.Slice ||
		immediately.Kind() != reflect.Bool || limit.Kind() != reflect.Pointer {
		return errors.New("gocronlock: cannot read the jobs of this version of gocron; use the one that inkanstore requires")
	}
	s.key, s.immediately = name.String(), immediately.Bool()
	if !limit.IsNil() {
		s.limit = limit.Elem().FieldByName("limit").Uint()
	}
	if args.Len() > 0 && s.key == runtime.FuncForPC(function.Elem().Pointer()).Name() {
		digest := sha256.New()
		s.describe(digest, args)
		s.key += fmt.Sprintf("(%.16x)", digest.Sum(nil))
	}
	return nil
}

// describe writes the plain parts of v. It leaves out what may differ between
// processes that mean the same job, such as an address or a reading of the clock.
func (s *spec) describe(w io.Writer, v reflect.Value) {
	switch kind := v.Kind(); {
	case !v.IsValid(), v.Type().Implements(reflect.TypeFor[context.Context]()):
	case kind == reflect.Interface:
		s.describe(w, v.Elem())
	case kind == reflect.Slice, kind == reflect.Array:
		for i := range v.Len() {
			s.describe(w, v.Index(i))
		}
	case kind == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]():
		for i := range v.NumField() {
			s.describe(w, v.Field(i))
		}
	case kind == reflect.Bool, kind == reflect.String, v.CanInt(), v.CanFloat(), v.CanUint() && kind != reflect.Uintptr:
		_, _ = fmt.Fprintf(w, "%v %#v", v.Type(), v)
	default:
		s.vague = true
	}
	_, _ = io.WriteString(w, ";")
}
