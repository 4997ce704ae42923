import java.io.File;
import java.nio.charset.StandardCharsets;
import jxl.Workbook;
import jxl.write.Label;
import jxl.write.WritableCellFeatures;
import jxl.write.WritableSheet;
import jxl.write.WritableWorkbook;

/** Writes tab-separated standard input as Saturn exports: with jxl, every cell as text, and comments on the header. */
public final class Export {
    public static void main(String[] args) throws Exception {
        String[] rows = new String(System.in.readAllBytes(), StandardCharsets.UTF_8).split("\n");
        WritableWorkbook workbook = Workbook.createWorkbook(new File("exported.xls"));
        WritableSheet sheet = workbook.createSheet("Sheet1", 0);
        for (int row = 0; row < rows.length; row++) {
            String[] cells = rows[row].split("\t", -1);
            for (int column = 0; column < cells.length; column++) {
                Label label = new Label(column, row, cells[column]);
                if (row == 0) {
                    WritableCellFeatures features = new WritableCellFeatures();
                    features.setComment("A hint");
                    label.setCellFeatures(features);
                }
                sheet.addCell(label);
            }
        }
        workbook.write();
        workbook.close();
    }
}
