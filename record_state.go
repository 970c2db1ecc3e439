// The state of one path, and giving a path a state.

package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

const (
	maxSavedFile = 64 << 20

	kindFile   = "file"
	kindLink   = "link"
	kindFolder = "folder"
)

// fileState is what is at a path. The zero value is nothing.
type fileState struct {
	Kind string      `json:"kind,omitempty"`
	Mode fs.FileMode `json:"mode,omitempty"`
	Sum  string      `json:"sha256,omitempty"` // of a file's content, and its name in a record
	Link rawText     `json:"link,omitempty"`
}

// rawText survives JSON even if it is not UTF-8, as a file's name need not be.
type rawText string

func (t rawText) MarshalText() ([]byte, error) {
	quoted := strconv.Quote(string(t))
	return []byte(quoted[1 : len(quoted)-1]), nil
}

func (t *rawText) UnmarshalText(text []byte) error {
	plain, err := strconv.Unquote(`"` + string(text) + `"`)
	*t = rawText(plain)
	return err
}

// change takes one path from one state to another.
type change struct {
	Path rawText   `json:"path"`
	From fileState `json:"from"`
	To   fileState `json:"to"`
}

func (c change) path() string { return string(c.Path) }

func (c change) reversed() change { return change{c.Path, c.To, c.From} }

// isContent reports whether the state is one that a diff shows.
func (s fileState) isContent() bool { return s.Kind == kindFile || s.Kind == kindLink }

func fileOf(mode fs.FileMode, data []byte) fileState {
	sum := sha256.Sum256(data)
	return fileState{Kind: kindFile, Mode: mode, Sum: hex.EncodeToString(sum[:])}
}

// observe reads what is at path, and a file's content. Below a folder that has
// become a link or a file there is nothing.
func observe(path string) (fileState, []byte, error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || behindLink(path) {
		return fileState{}, nil, nil
	}
	if err != nil {
		return fileState{}, nil, err
	}
	mode := info.Mode() &^ fs.ModeType
	switch info.Mode().Type() {
	case fs.ModeDir:
		return fileState{Kind: kindFolder, Mode: mode}, nil, nil
	case fs.ModeSymlink:
		to, err := os.Readlink(path)
		return fileState{Kind: kindLink, Link: rawText(to)}, nil, err
	}
	data, err := readLimited(path, maxSavedFile)
	return fileOf(mode, data), data, err
}

func behindLink(path string) bool {
	folder, _ := resolve(filepath.Dir(path))
	return folder != filepath.Dir(path)
}

var errMoved = errors.New("it has changed")

// writeChange makes a change whose new content is data. It fails with errMoved
// unless it finds c.From. temp is a free name for beside the file.
func writeChange(c change, data []byte, temp string) error {
	path := c.path()
	temp = filepath.Join(filepath.Dir(path), temp)
	// The new file is ready first, to leave another writer the least time.
	replace := c.To.isContent() && prepareFile(temp, c, data) == nil
	defer os.Remove(temp)
	now, _, err := observe(path)
	switch {
	case err != nil:
		return err
	case now != c.From || behindLink(path):
		return errMoved
	case now.Kind == kindFolder && c.To.Kind == kindFolder:
		return os.Chmod(path, c.To.Mode)
	case now.Kind == kindFolder || now.Kind != "" && !c.To.isContent():
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	switch {
	case c.To.Kind == "":
		return nil
	case c.To.Kind == kindFolder:
		if err := os.Mkdir(path, c.To.Mode); err != nil {
			return err
		}
		return os.Chmod(path, c.To.Mode)
	case replace:
		return os.Rename(temp, path)
	case now.Kind == kindFile && c.To.Kind == kindFile && !isHardLinked(path):
		return overwrite(path, c.To.Mode, data)
	}
	os.Remove(temp)
	if err := makeFile(temp, c.To, data); err != nil { // a second try, to report why it fails
		return err
	}
	return os.Rename(temp, path)
}

// prepareFile makes the file that is to replace c's in one step. It fails where
// that would lose the owner or the attributes, or the folder is closed or full.
func prepareFile(temp string, c change, data []byte) error {
	if err := makeFile(temp, c.To, data); err != nil {
		return err
	}
	if c.From.Kind != kindFile || c.To.Kind != kindFile {
		return nil
	}
	err := cmp.Or(copyOwner(c.path(), temp), os.Chmod(temp, c.To.Mode))
	if isHardLinked(c.path()) { // writing in place would reach its other names
		return nil
	}
	if err == nil && hasAttributes(c.path()) {
		err = errors.ErrUnsupported
	}
	if err != nil {
		os.Remove(temp)
	}
	return err
}

// makeFile leaves nothing behind if it fails.
func makeFile(path string, s fileState, data []byte) error {
	if s.Kind == kindLink {
		return os.Symlink(string(s.Link), path)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	err = cmp.Or(err, file.Chmod(s.Mode), file.Close())
	if err != nil {
		os.Remove(path)
	}
	return err
}

// overwrite writes in place. What it leaves if it is cut short is a beginning of data.
func overwrite(path string, mode fs.FileMode, data []byte) error {
	os.Chmod(path, mode|0o200) // fails for another user's file, which may be writable all the same
	err := os.WriteFile(path, data, mode)
	if info, statErr := os.Lstat(path); statErr == nil && info.Mode() != mode {
		err = cmp.Or(err, os.Chmod(path, mode))
	}
	return err
}

func isHardLinked(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular() && hardLinked(info)
}
