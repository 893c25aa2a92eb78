package gocronlock

import "github.com/go-co-op/gocron/v2"

// Tick has gocron run a job as its timer would, which is unlike the job's RunNow.
func Tick(j gocron.Job) error { return j.(job).Job.RunNow() }
