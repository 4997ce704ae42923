package main

import (
	"fmt"
	"os"
	"sync"
	"time"
)

const flushInterval = 200 * time.Millisecond

// witness is the file of runs. Workers only buffer a line, so they never wait for the disk.
type witness struct {
	pendingLock sync.Mutex
	pending     []byte

	fileLock sync.Mutex
	file     *os.File
}

func openWitness(path string) (*witness, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	w := &witness{file: file}
	go func() {
		for range time.Tick(flushInterval) {
			w.fileLock.Lock()
			w.flush()
			w.fileLock.Unlock()
		}
	}()
	return w, nil
}

func (w *witness) record(unit int, scheduled, started time.Time) {
	w.pendingLock.Lock()
	defer w.pendingLock.Unlock()
	w.pending = fmt.Appendf(w.pending, "%d 0 %d %d\n", unit, scheduled.UnixMilli(), started.UnixMilli())
}

// finish flushes for the last time. It keeps the lock, so the exit cuts no write short.
func (w *witness) finish() {
	w.fileLock.Lock()
	w.flush()
}

func (w *witness) flush() {
	w.pendingLock.Lock()
	lines := w.pending
	w.pending = nil
	w.pendingLock.Unlock()

	if _, err := w.file.Write(lines); err != nil {
		// Lost lines would be counted as runs that River missed.
		exit(1, fmt.Errorf("cannot write the witness file: %w", err))
	}
}
